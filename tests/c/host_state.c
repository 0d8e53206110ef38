// The state of a process that belongs to the host, and that no call may change. refusals.py loads this.
#define _XOPEN_SOURCE 700
#include <fenv.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/resource.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

enum { SIGNALS = 32, SSE_FLAGS = 0x3f, SSE_FLUSH_TO_ZERO = 0x8040 };

typedef struct {
    struct {
        int rounding;
        unsigned sse;
    } floats;
    struct {
        void (*handler)(int);
        int flags, blocked;
    } signals[SIGNALS];
    stack_t signal_stack;
    struct rlimit stack_limit;
} State;

static State expected;

static void get(State *state) {
    memset(state, 0, sizeof *state);
    state->floats.rounding = fegetround();
#ifdef __SSE__
    state->floats.sse = _mm_getcsr() & ~(unsigned)SSE_FLAGS;
#endif
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < SIGNALS; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        state->signals[number].handler = action.sa_handler;
        state->signals[number].flags = action.sa_flags;
        state->signals[number].blocked = sigismember(&blocked, number);
    }
    sigaltstack(NULL, &state->signal_stack);
    getrlimit(RLIMIT_STACK, &state->stack_limit);
}

// Chooses what is not the default, so that a call which resets something is noticed too.
void host_state_set(void) {
    fesetround(FE_TOWARDZERO);
#ifdef __SSE__
    _mm_setcsr(_mm_getcsr() | SSE_FLUSH_TO_ZERO);
#endif
    signal(SIGPIPE, SIG_DFL); // Python ignores it, and so do Rust's own programs.
    signal(SIGUSR1, SIG_IGN);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    struct rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = 4 << 20;
    setrlimit(RLIMIT_STACK, &stack);
    get(&expected);
}

// Names what has changed since the last look, or gives NULL.
const char *host_state_change(void) {
    const State before = expected;
    get(&expected);
#define DIFFERS(part) memcmp(&before.part, &expected.part, sizeof before.part)
    return DIFFERS(floats)                             ? "floating-point mode"
           : DIFFERS(signals) || DIFFERS(signal_stack) ? "handling of signals"
           : DIFFERS(stack_limit)                      ? "stack limit"
                                                       : NULL;
}
