/* Preloaded into a server, makes each of its syncs take DELAY_MICROSECONDS longer. */

#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(DELAY_MICROSECONDS);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(DELAY_MICROSECONDS);
    return syscall(SYS_fdatasync, file);
}
