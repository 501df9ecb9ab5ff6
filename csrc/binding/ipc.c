/* Only Python needs these system calls, so tfptr.c leaves them out. */
#include "../platform/ipc.c"
