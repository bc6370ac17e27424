/* Preloaded into a throwaway Postgres, to give it a slow disk, power cuts and a clock that can be set.
 *
 * PRELOAD_CONTROLS names a file that holds a `struct controls`, which may be changed while the server runs.
 * PRELOAD_UNFLUSHED, if set, names a file that keeps what each write to the WAL replaced, until the WAL is flushed.
 * Putting that back loses what a power cut would. Killing the server alone does not, as the kernel keeps its writes.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

struct controls {
    int64_t flush_microseconds, clock_seconds;
};

struct replaced {
    char path[512];
    int64_t offset, length;
    char bytes[];
};

static const volatile struct controls *controls;
static const char *unflushed;
static int (*real_fdatasync)(int);
static ssize_t (*real_pwrite)(int, const void *, size_t, off_t);

__attribute__((constructor)) static void load(void) {
    int file = open(getenv("PRELOAD_CONTROLS"), O_RDONLY);
    controls = mmap(NULL, sizeof *controls, PROT_READ, MAP_SHARED, file, 0);
    if (controls == MAP_FAILED) abort();
    close(file);
    unflushed = getenv("PRELOAD_UNFLUSHED");
    if (unflushed) unflushed = strdup(unflushed); /* Postgres writes its process titles over the environment */
    real_fdatasync = dlsym(RTLD_NEXT, "fdatasync");
    real_pwrite = dlsym(RTLD_NEXT, "pwrite");
}

/* Postgres calls this only for the WAL, and holds one lock over each write and flush of it. */
int fdatasync(int file) {
    int64_t delay = controls->flush_microseconds;
    struct timespec left = {delay / 1000000, delay % 1000000 * 1000};
    while (delay && nanosleep(&left, &left)) continue;
    int result = real_fdatasync(file);
    if (!result && unflushed && truncate(unflushed, 0)) abort();
    return result;
}

static void keep_replaced(int file, size_t length, off_t offset) {
    char link[32];
    struct replaced *entry = calloc(1, sizeof *entry + length);
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, entry->path, sizeof entry->path - 1) > 0 && strstr(entry->path, "/pg_wal/0")) {
        int log = open(unflushed, O_WRONLY | O_APPEND);
        entry->offset = offset;
        entry->length = pread(file, entry->bytes, length, offset);
        if (entry->length < 0 || write(log, entry, sizeof *entry + entry->length) < 0) abort();
        close(log);
    }
    free(entry);
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) {
    if (unflushed) keep_replaced(file, length, offset);
    return real_pwrite(file, bytes, length, offset);
}

/* The source of now(), clock_timestamp() and the server's timeouts. */
int gettimeofday(struct timeval *restrict moment, void *restrict zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    moment->tv_sec = now.tv_sec + (controls ? controls->clock_seconds : 0);
    moment->tv_usec = now.tv_nsec / 1000;
    return 0;
}
