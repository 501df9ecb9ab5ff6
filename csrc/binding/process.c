#include "process.h"

#include "../memory/internal.h"

void tfp_py_pause_worker(void) {
    tfp__start();
    tfp__worker_pause();
}

void tfp_py_run_backlog(void) {
    tfp__worker_help();
}

void tfp_py_resume_worker(void) {
    tfp__worker_resume();
}
