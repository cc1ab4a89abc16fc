/* Which optional instructions this processor has. */
#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

fm_cpu_features fm_cpu;

void fm_detect_cpu(bool enabled) {
    fm_cpu = (fm_cpu_features){0};
    if (!enabled) return;
#ifdef __aarch64__
    fm_cpu.neon = true;
#endif
#if defined(FM_X86)
    fm_cpu.crc = __builtin_cpu_supports("sse4.2");
    fm_cpu.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#elif defined(__ARM_FEATURE_CRC32)
    fm_cpu.crc = true;
#elif defined(__aarch64__) && defined(__linux__)
    fm_cpu.crc = getauxval(AT_HWCAP) & HWCAP_CRC32;
#endif
}
