/* Preloaded, this adds DELAY_US to every fsync and fdatasync, and notes the program's name in the
 * file WITNESS, which shows that it took effect. Both are given to the compiler.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
  int witness = open(WITNESS, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (witness >= 0) {
    dprintf(witness, "%s\n", program_invocation_short_name);
    close(witness);
  }
  struct timespec left = {.tv_nsec = DELAY_US * 1000};
  while (nanosleep(&left, &left) && errno == EINTR) continue;
  return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
