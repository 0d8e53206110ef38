// The stand-in driver's streams and events.

#include <future>

#include "shim.h"

Stream::Stream() : worker([this] { serve(); }) {}

Stream::~Stream() {
    std::unique_lock lock(mutex);
    closing = true;
    lock.unlock();
    changed.notify_all();
    worker.join();
}

uint64_t Stream::enqueue(std::function<void()> work) {
    require(current_context() == context, "a stream is used in its own context");
    std::lock_guard lock(mutex);
    pending.push_back(std::move(work));
    changed.notify_all();
    return ++queued;
}

bool Stream::has_finished(uint64_t number) {
    std::unique_lock lock(mutex);
    if (finished >= number)
        return true;
    wanted = std::max(wanted, number);
    changed.notify_all();
    lock.unlock();
    // The caller is likely to spin, and the worker may need its core.
    std::this_thread::yield();
    return false;
}

bool Stream::is_idle() {
    std::unique_lock lock(mutex);
    const uint64_t last = queued;
    lock.unlock();
    return has_finished(last);
}

void Stream::synchronize() {
    std::unique_lock lock(mutex);
    wanted = queued;
    changed.notify_all();
    changed.wait(lock, [this] { return finished == queued; });
}

void Stream::serve() {
    std::unique_lock lock(mutex);
    for (;;) {
        changed.wait(lock, [this] { return closing || !pending.empty(); });
        if (pending.empty())
            return;
        if (!changed.wait_for(lock, std::chrono::milliseconds(5), [this] { return wanted > finished; }))
            wanted = queued;
        const auto work = std::move(pending.front());
        pending.pop_front();
        lock.unlock();
        work();
        lock.lock();
        finished++;
        changed.notify_all();
    }
}

struct Event {
    Context *const context = current_context();
    Stream *stream = nullptr;
    uint64_t number = 0;
    bool has_timing = false;
    uint64_t time = 0;
    // The last `cuEventRecord`. A wait for it may outlast both the event and its stream.
    std::shared_future<void> passed;
};

void attach(Event *event, Stream *stream, uint64_t number) {
    require(event->context == stream->context, "an event is recorded in its own context");
    event->stream = stream;
    event->number = number;
}

void stamp(Event *event) { event->time = device_time(); }

extern "C" {

int cuStreamCreate(Stream **stream, unsigned flags) {
    require(flags == 1, "a stream does not synchronise with the default stream");
    *stream = new Stream;
    return SUCCESS;
}

int cuStreamQuery(Stream *stream) { return stream->is_idle() ? SUCCESS : NOT_READY; }

int cuStreamIsCapturing(Stream *stream, int *status) {
    require(stream, "the default stream is not used");
    *status = 0;
    return SUCCESS;
}

int cuStreamGetCtx(Stream *stream, Context **context) {
    *context = stream->context;
    return SUCCESS;
}

int cuStreamSynchronize(Stream *stream) {
    stream->synchronize();
    note_synchronisation();
    return SUCCESS;
}

int cuStreamDestroy_v2(Stream *stream) {
    require(current_context() == stream->context, "a stream is destroyed in its own context");
    delete stream;
    return SUCCESS;
}

int cuEventCreate(Event **event, unsigned flags) {
    *event = new Event;
    (*event)->has_timing = flags == 0;
    return SUCCESS;
}

int cuEventRecord(Event *event, Stream *stream) {
    const auto passing = std::make_shared<std::promise<void>>();
    event->passed = passing->get_future();
    // An event without timing may have been destroyed by the time that the stream gets there.
    Event *const timed = event->has_timing ? event : nullptr;
    const auto pass = [passing, timed] {
        if (timed)
            stamp(timed);
        passing->set_value();
    };
    attach(event, stream, stream->enqueue(pass));
    return SUCCESS;
}

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    require(flags == 0 && event->passed.valid(), "a stream waits only for an event that a stream has recorded");
    // Asking ends the other stream's pause.
    event->stream->has_finished(event->number);
    stream->enqueue([passed = event->passed] { passed.wait(); });
    return SUCCESS;
}

int cuEventQuery(Event *event) {
    require(event->stream, "an event is recorded before it is queried");
    return event->stream->has_finished(event->number) ? SUCCESS : NOT_READY;
}

int cuEventSynchronize(Event *event) {
    require(cuEventQuery(event) == SUCCESS, "the host synchronises only with an event that has passed");
    if (!event->stream || event->number >= event->stream->last_free)
        note_synchronisation();
    return SUCCESS;
}

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    require(start->has_timing && end->has_timing, "only events with timing are compared");
    if (cuEventQuery(start) != SUCCESS || cuEventQuery(end) != SUCCESS)
        return NOT_READY;
    *milliseconds = float(end->time - start->time) * 1e-6f;
    return SUCCESS;
}

int cuEventDestroy_v2(Event *event) {
    require(!event->has_timing || !event->stream || event->stream->has_finished(event->number),
            "an event outlasts the graph launches that record it");
    require(current_context() == event->context, "an event is destroyed in its own context");
    delete event;
    return SUCCESS;
}
}
