"""What the processor can run."""

cdef extern from *:
    """
    #if defined(_MSC_VER) && defined(_M_X64)
    #include <intrin.h>
    static int dyad_level(void) {
        const int fma_osxsave_avx = (1 << 12) | (1 << 27) | (1 << 28);
        const unsigned avx512_f_dq_bw_vl = (1u << 16) | (1u << 17) | (1u << 30) | (1u << 31);
        int info[4];
        __cpuid(info, 1);
        if ((info[2] & fma_osxsave_avx) != fma_osxsave_avx || (_xgetbv(0) & 6) != 6) return 0;
        __cpuidex(info, 7, 0);
        if (!((info[1] >> 5) & 1)) return 0;
        return 1 + ((info[1] & avx512_f_dq_bw_vl) == avx512_f_dq_bw_vl
                    && (_xgetbv(0) & 0xe0) == 0xe0);
    }
    #elif defined(__x86_64__)
    static int dyad_level(void) {
        if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return 0;
        return __builtin_cpu_supports("avx512f") ? 2 : 1;
    }
    #else
    static int dyad_level(void) { return 0; }
    #endif
    """
    int dyad_level()


def level():
    """Return 1 if the processor and the system support AVX2 and FMA, 2 with AVX-512, else 0."""
    return dyad_level()
