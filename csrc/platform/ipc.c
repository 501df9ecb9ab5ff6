/* Chooses the files that implement ipc.h. */
#include "ipc.h"

#include <inttypes.h>

#define NAME_FORMAT "tfptr-%016" PRIx64

#ifdef _WIN32
#include "ipc_windows.c"
#else
#include "ipc_posix.c"
#ifdef TFP__LINUX
#include "ipc_linux.c"
#else
#include "ipc_plain.c"
#endif
#endif
