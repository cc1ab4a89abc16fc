/* Collecting many ranges of files, or of memory, into one buffer. */
#define _XOPEN_SOURCE 700
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "kernels.h"

#include <errno.h>

enum { LARGEST_READ = 1 << 30, PREFETCH_ROWS = 4, PREFETCH_BYTES = 1024, CACHE_LINE = 64 };
enum { READS_PER_PROBE = 64 };

#ifdef _WIN32
#include <io.h>
#include <windows.h>

static int64_t read_at(int descriptor, uint8_t *out, size_t size, int64_t offset) {
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD got = 0;
    if (ReadFile((HANDLE)_get_osfhandle(descriptor), out, (DWORD)size, &got, &place)) return got;
    errno = EIO;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -1;
}
#else
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

static int64_t read_at(int descriptor, uint8_t *out, size_t size, int64_t offset) {
    return pread(descriptor, out, size, (off_t)offset);
}
#endif

/* If range `first` is not in the page cache, asks for it and all later ones, and returns true.
   The disk then works on many at once, where a read at a time would wait for each. */
static bool request_if_uncached(fm_ints descriptors, fm_spans ranges, size_t first) {
#ifdef RWF_NOWAIT
    uint8_t byte;
    struct iovec into = {&byte, 1};
    if (preadv2((int)descriptors.at[first], &into, 1, ranges.starts[first], RWF_NOWAIT) >= 0 ||
        errno != EAGAIN)
        return false;
    for (size_t i = first; i < ranges.count; i++)
        if (ranges.sizes[i] > 0) /* A size of 0 would ask for the rest of the file. */
            posix_fadvise((int)descriptors.at[i], ranges.starts[i], ranges.sizes[i],
                          POSIX_FADV_WILLNEED);
    return true;
#else
    (void)descriptors, (void)ranges, (void)first;
    return false;
#endif
}

fm_result fm_read_ranges(fm_ints descriptors, fm_spans ranges, fm_bytes out, fm_ints targets,
                         int *os_error) {
    if (descriptors.count != ranges.count || targets.count != ranges.count)
        return (fm_result){FM_OUT_OF_BOUNDS, 0};
    bool are_requested = false;
    for (size_t i = 0, reads = 0; i < ranges.count; i++, reads++) {
        int64_t offset = ranges.starts[i], size = ranges.sizes[i], target = targets.at[i];
        size_t first = i;
        if (!fm_inside(target, size, out.size) || !fm_inside(offset, size, INT64_MAX))
            return (fm_result){FM_OUT_OF_BOUNDS, i};
        /* Neighbours in both the file and the output share one system call. */
        while (i + 1 < ranges.count && descriptors.at[i + 1] == descriptors.at[first] &&
               ranges.starts[i + 1] == offset + size && targets.at[i + 1] == target + size &&
               fm_inside(target + size, ranges.sizes[i + 1], out.size) &&
               fm_inside(offset + size, ranges.sizes[i + 1], INT64_MAX))
            size += ranges.sizes[++i];
        if (!are_requested && reads % READS_PER_PROBE == 0 && i + 1 < ranges.count)
            are_requested = request_if_uncached(descriptors, ranges, i + 1);
        while (size > 0) {
            size_t part = size < LARGEST_READ ? (size_t)size : LARGEST_READ;
            int64_t got = read_at((int)descriptors.at[first], out.data + target, part, offset);
            if (got == 0) return (fm_result){FM_SHORT_READ, first};
            if (got < 0 && errno == EINTR) continue;
            if (got < 0) {
                *os_error = errno;
                return (fm_result){FM_OS_ERROR, first};
            }
            offset += got, target += got, size -= got;
        }
    }
    return (fm_result){FM_OK, ranges.count};
}

static inline void prefetch(fm_bytes buffer, int64_t start, int64_t size) {
    if (!fm_inside(start, size, buffer.size)) return;
    for (int64_t at = 0; at < size && at < PREFETCH_BYTES; at += CACHE_LINE)
        FM_PREFETCH(buffer.data + start + at);
}

fm_status fm_copy_ranges(fm_bytes buffer, fm_spans ranges, fm_bytes out, fm_ints targets) {
    if (targets.count != ranges.count) return FM_OUT_OF_BOUNDS;
    for (size_t i = 0; i < ranges.count; i++) {
        int64_t start = ranges.starts[i], size = ranges.sizes[i], target = targets.at[i];
        if (!fm_inside(start, size, buffer.size) || !fm_inside(target, size, out.size))
            return FM_OUT_OF_BOUNDS;
        if (i + PREFETCH_ROWS < ranges.count)
            prefetch(buffer, ranges.starts[i + PREFETCH_ROWS], ranges.sizes[i + PREFETCH_ROWS]);
        memcpy(out.data + target, buffer.data + start, (size_t)size);
    }
    return FM_OK;
}

fm_status fm_gather_rows(fm_bytes table, size_t row_size, fm_ints rows, fm_bytes out) {
    if (row_size == 0 || out.size % row_size || out.size / row_size != rows.count)
        return FM_OUT_OF_BOUNDS;
    size_t row_count = table.size / row_size;
    for (size_t i = 0; i < rows.count; i++) {
        uint64_t row = (uint64_t)rows.at[i];
        if (row >= row_count) return FM_OUT_OF_BOUNDS;
        if (i + PREFETCH_ROWS < rows.count)
            prefetch(table, (int64_t)((uint64_t)rows.at[i + PREFETCH_ROWS] * row_size),
                     (int64_t)row_size);
        memcpy(out.data + i * row_size, table.data + row * row_size, row_size);
    }
    return FM_OK;
}
