// The state of a process that belongs to the host, and that no call may change. refusals.py loads this.
#define _GNU_SOURCE
#include <fenv.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

enum { SIGNALS = 32, SSE_FLAGS = 0x3f, SSE_FLUSH_TO_ZERO = 0x8040 };

typedef struct {
    struct {
        int rounding, traps;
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
    state->floats.traps = fegetexcept();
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

static void die(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    raise(number);
}

// Chooses what is not the default, so that a call which resets something is noticed too.
void host_state_set(void) {
    fesetround(FE_TOWARDZERO);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
#ifdef __SSE__
    _mm_setcsr(_mm_getcsr() | SSE_FLUSH_TO_ZERO);
#endif
    // Restoring a handler with signal() would lose these flags.
    const struct sigaction action = {.sa_sigaction = die, .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_ONSTACK};
    for (int number = 1; number < SIGNALS; number++) {
        // The default is set afresh, since glibc adds a flag of its own to whatever it sets or restores.
        sigaction(number, number == SIGCHLD ? &(struct sigaction){.sa_handler = SIG_DFL} : &action, NULL);
    }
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

#define DIFFERS(part) memcmp(&before.part, &expected.part, sizeof before.part)

// Names what has changed since the last look, or gives NULL.
const char *host_state_change(void) {
    const State before = expected;
    get(&expected);
    static char text[128];
    for (int number = 1; number < SIGNALS; number++) {
        if (DIFFERS(signals[number])) {
            snprintf(text, sizeof text, "handling of signal %d: %s handler, flags %#x to %#x", number,
                     DIFFERS(signals[number].handler) ? "another" : "the same", (unsigned)before.signals[number].flags,
                     (unsigned)expected.signals[number].flags);
            return text;
        }
    }
    return DIFFERS(floats)         ? "floating-point mode"
           : DIFFERS(signal_stack) ? "signal stack"
           : DIFFERS(stack_limit)  ? "stack limit"
                                   : NULL;
}
