/* Many small files. From Python, threads would trade the GIL at every system call. */
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64
#include "kernels.h"

#ifdef _WIN32
static bool write_file(const char *path, const uint8_t *data, size_t size) {
    (void)path, (void)data, (void)size;
    return false;
}

static bool stamp_file(const char *path, int64_t stamp[FM_STAMP_FIELDS]) {
    (void)path, (void)stamp;
    return false;
}

static bool read_file(const char *path, const int64_t stamp[2], fm_bytes out) {
    (void)path, (void)stamp, (void)out;
    return false;
}
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec);
}

static bool stamp_file(const char *path, int64_t stamp[FM_STAMP_FIELDS]) {
    struct stat status;
    if (stat(path, &status) || (uint64_t)status.st_ino > INT64_MAX) return false;
    stamp[0] = status.st_size, stamp[1] = nanoseconds(status.st_mtim);
    stamp[2] = nanoseconds(status.st_ctim), stamp[3] = (int64_t)status.st_ino;
    return true;
}

static bool read_file(const char *path, const int64_t stamp[2], fm_bytes out) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    for (ssize_t got; out.size && (got = read(descriptor, out.data, out.size)) > 0;)
        out.data += got, out.size -= (size_t)got;
    /* Checked after the read, so that a change during it is caught too. */
    struct stat now;
    bool is_same = !out.size && !fstat(descriptor, &now) && now.st_size == stamp[0] &&
                   nanoseconds(now.st_mtim) == stamp[1];
    close(descriptor);
    return is_same;
}

static bool write_file(const char *path, const uint8_t *data, size_t size) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) return false;
    for (ssize_t taken; size && (taken = write(descriptor, data, size)) > 0;)
        data += taken, size -= (size_t)taken;
    if (close(descriptor) == 0 && !size) return true;
    unlink(path);
    return false;
}
#endif

/* Takes the first of the paths, each of which ends with a zero byte. */
static const char *next_path(fm_bytes *paths) {
    uint8_t *path = paths->data, *end = memchr(path, 0, paths->size);
    if (!end) return NULL;
    *paths = (fm_bytes){end + 1, paths->size - (size_t)(end + 1 - path)};
    return (const char *)path;
}

size_t fm_stamp_files(fm_bytes paths, fm_ints stamps) {
    size_t i = 0;
    for (const char *path; i < stamps.count / FM_STAMP_FIELDS && (path = next_path(&paths)); i++)
        if (!stamp_file(path, stamps.at + FM_STAMP_FIELDS * i)) break;
    return i;
}

size_t fm_read_files(fm_bytes paths, const int64_t *stamps, fm_list contents) {
    size_t i = 0;
    for (const char *path; i < contents.count && (path = next_path(&paths)); i++)
        if (!read_file(path, stamps + 2 * i, contents.at[i])) break;
    return i;
}

fm_result fm_write_files(fm_bytes paths, fm_bytes buffer, fm_spans contents) {
    for (size_t i = 0; i < contents.count; i++)
        if (!fm_inside(contents.starts[i], contents.sizes[i], buffer.size))
            return (fm_result){FM_OUT_OF_BOUNDS, 0};
    size_t i = 0;
    for (const char *path; i < contents.count && (path = next_path(&paths)); i++)
        if (!write_file(path, buffer.data + contents.starts[i], (size_t)contents.sizes[i])) break;
    return (fm_result){FM_OK, i};
}
