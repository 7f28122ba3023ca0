/* A counter that threads share, for hand-overs too frequent to go through Python. */
#ifndef DYAD_SYNC_H
#define DYAD_SYNC_H

#include <stdint.h>

#if defined(_WIN32)
#include <windows.h>
#define DYAD_ADD(counter, n) InterlockedExchangeAdd64((volatile LONG64 *)(counter), n)
#define DYAD_READ(counter) DYAD_ADD(counter, 0)
#define DYAD_YIELD() SwitchToThread()
#else
#include <sched.h>
#define DYAD_ADD(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_ACQ_REL)
#define DYAD_READ(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#define DYAD_YIELD() sched_yield()
#endif

/* Add 1, and return the value before. */
static inline int64_t dyad_count(int64_t *counter) { return DYAD_ADD(counter, 1); }

/* Return once the counter has reached `value`. Spin at first, as the wait is mostly short. */
static inline void dyad_await(int64_t *counter, int64_t value) {
    for (int64_t spins = 0; DYAD_READ(counter) < value; spins++)
        if (spins > 2000) DYAD_YIELD();
}

#endif
