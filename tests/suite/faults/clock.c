// Preloaded into an instance, it shifts the wall clock by the seconds in the file SUMMERHOUSE_FAULTS_CLOCK.
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *shift;

[[gnu::constructor]] static void map_shift() {
    shift = mmap(nullptr, sizeof *shift, PROT_READ, MAP_SHARED, open(getenv("SUMMERHOUSE_FAULTS_CLOCK"), O_RDONLY), 0);
    if (shift == MAP_FAILED) abort();
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (outcome == 0 && clock == CLOCK_REALTIME && shift) time->tv_sec += *shift;
    return outcome;
}
