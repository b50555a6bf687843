/* A stand-in for libcuda.so.1, with the signatures, states and error codes of CUDA 12.8's cuda.h.
 *
 * As in the real one, a thread inside the job's process does the work of each checkpoint call, so
 * a call hangs while that process cannot run. A locked process's own calls wait, and the memory of
 * a checkpointed one is gone. A process with managed memory cannot be checkpointed.
 *
 * In FOLDER, a process has a socket, and the file that fake_nvml.c lists it by. Its calls are added
 * to `calls`. A copy lasts as long as `slow` exists, and nothing can be restored while `full` does.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3 };
enum { ILLEGAL_STATE = 401, NOT_SUPPORTED = 801 };
enum { RUNNING, LOCKED, CHECKPOINTED, FAILED };
enum { LOCK, CHECKPOINT, RESTORE, UNLOCK, STATE, THREAD };
static const char *names[] = {"lock", "checkpoint", "restore", "unlock"};

static pthread_mutex_t api = PTHREAD_MUTEX_INITIALIZER;
static int is_initialized, state, is_managed, listener;
static char *on_device, *in_ram;
static size_t size;

static struct sockaddr_un address_of(int pid) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, FOLDER "/socket.%d", pid);
    return address;
}

static void list(int is_there) {
    char path[300];
    snprintf(path, sizeof path, FOLDER "/%d", getpid());
    FILE *file = fopen(path, "w");
    if (is_there) fprintf(file, "C %zu 50", size >> 20);
    fclose(file);
}

static int work(int task) {
    static const int needed[] = {RUNNING, LOCKED, CHECKPOINTED, LOCKED};
    if (state != needed[task]) return ILLEGAL_STATE;
    FILE *calls = fopen(FOLDER "/calls", "a");
    fprintf(calls, "%s\n", names[task]);
    fclose(calls);
    while ((task == CHECKPOINT || task == RESTORE) && !access(FOLDER "/slow", F_OK)) usleep(5000);
    if (task == LOCK) {
        pthread_mutex_lock(&api);
    } else if (task == CHECKPOINT) {
        if (is_managed) return NOT_SUPPORTED;
        in_ram = memcpy(malloc(size), on_device, size);
        madvise(on_device, size, MADV_DONTNEED);
        list(0);
    } else if (task == RESTORE) {
        if (!access(FOLDER "/full", F_OK)) return state = FAILED, OUT_OF_MEMORY;
        memcpy(on_device, in_ram, size);
        free(in_ram);
        list(1);
    } else {
        pthread_mutex_unlock(&api);
    }
    state = task == CHECKPOINT ? CHECKPOINTED : task == UNLOCK ? RUNNING : LOCKED;
    return SUCCESS;
}

static void *serve(void *unused) {
    for (int task;;) {
        int link = accept(listener, NULL, NULL);
        if (read(link, &task, sizeof task) == sizeof task) {
            int answer[] = {task < STATE ? work(task) : SUCCESS, task == STATE ? state : gettid()};
            send(link, answer, sizeof answer, MSG_NOSIGNAL);
        }
        close(link);
    }
}

static int ask(int pid, int task, int *value) {
    if (!is_initialized) return NOT_INITIALIZED;
    struct sockaddr_un address = address_of(pid);
    int link = socket(AF_UNIX, SOCK_STREAM, 0), answer[] = {INVALID_VALUE, 0};
    if (!connect(link, (void *)&address, sizeof address) && write(link, &task, sizeof task) > 0)
        recv(link, answer, sizeof answer, 0);
    close(link);
    if (value) *value = answer[1];
    return answer[0];
}

/* The arguments take 64 bytes. All but the lock's timeout are reserved, and must be zero. */
static int act(int pid, int task, const unsigned *arguments) {
    for (int at = task == LOCK; arguments && at < 16; at++)
        if (arguments[at]) return INVALID_VALUE;
    return ask(pid, task, NULL);
}

int cuCheckpointProcessLock(int pid, void *arguments) { return act(pid, LOCK, arguments); }
int cuCheckpointProcessCheckpoint(int pid, void *arguments) { return act(pid, CHECKPOINT, arguments); }
int cuCheckpointProcessRestore(int pid, void *arguments) { return act(pid, RESTORE, arguments); }
int cuCheckpointProcessUnlock(int pid, void *arguments) { return act(pid, UNLOCK, arguments); }
int cuCheckpointProcessGetState(int pid, int *value) { return ask(pid, STATE, value); }
int cuCheckpointProcessGetRestoreThreadId(int pid, int *tid) { return ask(pid, THREAD, tid); }

int cuInit(unsigned flags) { return is_initialized = 1, SUCCESS; }

int cuMemAlloc_v2(char **pointer, size_t bytes) { /* only once in a process */
    struct sockaddr_un address = address_of(getpid());
    pthread_t thread;
    size = bytes;
    *pointer = on_device = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8)) abort();
    pthread_create(&thread, NULL, serve, NULL);
    list(1);
    return SUCCESS;
}
int cuMemAllocManaged(char **pointer, size_t bytes, unsigned flags) {
    is_managed = 1;
    return cuMemAlloc_v2(pointer, bytes);
}
int cuMemcpy(void *to, void *from, size_t bytes) {
    pthread_mutex_lock(&api);
    memcpy(to, from, bytes);
    pthread_mutex_unlock(&api);
    return SUCCESS;
}
