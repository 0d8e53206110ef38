// Creates, submits, waits and releases from many threads at once, in any order, and checks every result.
//
// Whatever is left to do with an object goes into one bag as a chore, and each thread takes chores out at random. So a
// release races with the uses of its handle, which may then be refused, but only once that release has begun.
#include "arguments.h"

#include <sinter.hpp>

#include <algorithm>
#include <atomic>
#include <functional>
#include <iostream>
#include <memory>
#include <mutex>
#include <random>
#include <thread>

namespace {

using Words = std::vector<uint32_t>;
using Chore = std::function<void()>;

const char *wgsl = "@group(0) @binding(0) var<storage> a: array<u32>;\n"
                   "@group(0) @binding(1) var<storage, read_write> b: array<u32>;\n"
                   "@group(0) @binding(2) var<uniform> k: u32;\n"
                   "@compute @workgroup_size(64)\n"
                   "fn scale(@builtin(global_invocation_id) id: vec3u) { b[id.x] = a[id.x] * 3u + k; }\n"
                   "@compute @workgroup_size(64)\n"
                   "fn reverse(@builtin(global_invocation_id) id: vec3u) { b[id.x] = a[k - 1u - id.x]; }\n";

uint32_t below(size_t limit) {
    static std::atomic<uint32_t> seeds;
    thread_local std::mt19937 generator(seeds++);
    return uint32_t(generator() % limit);
}

Words random_words(size_t count) {
    Words words(count);
    std::generate(words.begin(), words.end(), [] { return below(UINT32_MAX); });
    return words;
}

// An object whose handle any thread may release while others use it.
template <typename Object> struct Shared {
    Object object;
    std::atomic<bool> releasing{false};

    explicit Shared(Object made) : object(std::move(made)) {}
    ~Shared() {
        if (releasing) {
            (void)object.detach();
        }
    }
    void release() {
        releasing = true;
        Object{object.handle()};
    }
};

template <typename Object> auto share(sinter::Result<Object> made) {
    return std::make_shared<Shared<Object>>(std::move(made).value());
}

// A chain of steps between two buffers, and its twin on the CPU.
struct Job {
    std::shared_ptr<Shared<sinter::Buffer<uint32_t>>> buffers[2];
    std::shared_ptr<Shared<sinter::Plan>> plan;
    std::vector<std::function<void(Words &)>> steps;
    sinter::Slot<uint32_t> slot;
    uint32_t size;
};

class Soak {
  public:
    std::atomic<uint64_t> pools{1}, plans{0}, results{0}, abandoned{0}, overtaken{0};

    void work(std::chrono::steady_clock::time_point end) {
        for (bool first = true;; first = false) {
            const bool more = first || std::chrono::steady_clock::now() < end;
            if (const Chore chore = take(more ? 16 + below(64) : 0)) {
                chore();
            } else if (more) {
                start_job();
            } else {
                return;
            }
        }
    }

  private:
    void add(Chore chore) {
        const std::lock_guard<std::mutex> guard(lock_);
        bag_.push_back(std::move(chore));
    }

    // Gives nothing unless the bag holds more than `reserve`.
    Chore take(size_t reserve) {
        const std::lock_guard<std::mutex> guard(lock_);
        Chore chore;
        if (bag_.size() > reserve) {
            std::swap(bag_[below(bag_.size())], bag_.back());
            chore = std::move(bag_.back());
            bag_.pop_back();
        }
        return chore;
    }

    template <typename Object> void release_later(std::shared_ptr<Shared<Object>> shared) {
        add([shared] { shared->release(); });
    }

    // Whether a call lost the race with the release of one of its handles. Any other failure throws.
    template <typename... Objects> bool lost(const sinter::Result<> &result, const Objects &...used) {
        if (result.status() == SINTER_ERROR_HANDLE && (used->releasing || ...)) {
            overtaken++;
            return true;
        }
        result.value();
        return false;
    }

    // Now and then a new pool takes over, and the old one's handle goes while its objects are still at work.
    std::shared_ptr<sinter::Pool> current_pool() {
        std::shared_ptr<sinter::Pool> pool = std::atomic_load(&pool_);
        if (below(256) == 0) {
            pool = std::make_shared<sinter::Pool>(sinter::Pool::open().value());
            std::atomic_store(&pool_, pool);
            pools++;
        }
        return pool;
    }

    void record_step(const sinter::Pool &pool, const sinter::Graph &graph, Job &job) {
        const sinter_range from = job.buffers[job.steps.size() % 2]->object;
        const sinter_range to = job.buffers[1 - job.steps.size() % 2]->object;
        const bool scales = below(3) > 0;
        const uint32_t k = scales ? below(1000) : job.size;
        sinter_kernel_desc options{};
        options.entry_point = scales ? "scale" : "reverse";
        const auto kernel = share(pool.kernel(wgsl, options));
        graph.dispatch(kernel->object, (job.size + 63) / 64, {{"a", from}, {"b", to}, {"k", sinter::Inline(k)}})
            .value();
        release_later(kernel);
        job.steps.push_back([scales, k](Words &words) {
            if (scales) {
                std::transform(words.begin(), words.end(), words.begin(), [k](uint32_t word) { return word * 3 + k; });
            } else {
                std::reverse(words.begin(), words.end());
            }
        });
    }

    void start_job() {
        const auto pool = current_pool();
        const auto job = std::make_shared<Job>();
        job->size = 1 + below(below(16) ? 300 : 100000);
        for (auto &buffer : job->buffers) {
            buffer = share(pool->zeros<uint32_t>(job->size));
        }
        const auto graph = share(pool->graph());
        for (uint32_t left = 1 + below(3); left > 0; left--) {
            record_step(*pool, graph->object, *job);
        }
        job->slot = graph->object.read(job->buffers[job->steps.size() % 2]->object).value();
        const uint64_t flags[] = {0, SINTER_PLAN_NO_FUSION, SINTER_PLAN_NO_COMPILE, SINTER_PLAN_EAGER};
        job->plan = share(graph->object.plan(flags[below(4)]));
        plans++;

        write_and_read(*pool);
        submit(job);
        for (int i = 0; i < 8; i++) {
            add([this, job] { submit(job); });
        }
        release_later(graph);
        release_later(job->plan);
        release_later(job->buffers[0]);
        release_later(job->buffers[1]);
    }

    // The input travels with its run, so runs of one plan from several threads do not disturb each other.
    void submit(const std::shared_ptr<Job> &job) {
        Words words = random_words(job->size);
        auto run = job->plan->object.submit({{job->buffers[0]->object, words}});
        if (!lost(run, job->plan, job->buffers[0])) {
            for (const auto &step : job->steps) {
                step(words);
            }
            finish_later(share(std::move(run)), job->slot, std::move(words));
        }
    }

    void write_and_read(const sinter::Pool &pool) {
        const auto buffer = pool.zeros<uint32_t>(64).value();
        Words expected(64);
        for (int round = 0; round < 3; round++) {
            const Words words = random_words(below(32));
            const uint32_t first = below(32);
            buffer.write(words, first).value();
            std::copy(words.begin(), words.end(), expected.begin() + first);
            finish_later(share(sinter::read(buffer)), {}, expected);
        }
    }

    void finish_later(std::shared_ptr<Shared<sinter::Run>> run, sinter::Slot<uint32_t> slot, Words expected) {
        add([this, run] {
            const sinter::Result<> waited = run->object.wait(std::chrono::microseconds(below(200)));
            (void)(waited.status() == SINTER_TIMEOUT || lost(waited, run));
        });
        add([this, run, slot, expected = std::move(expected)] {
            if (below(8) == 0) {
                abandoned++;
            } else {
                run->object.wait(std::chrono::minutes(2)).value();
                const sinter::Span<uint32_t> got = run->object.result(slot).value();
                if (!std::equal(got.begin(), got.end(), expected.begin(), expected.end())) {
                    throw std::runtime_error("a result of " + std::to_string(expected.size()) + " words is wrong");
                }
                results++;
            }
            run->release();
        });
    }

    std::mutex lock_;
    std::vector<Chore> bag_;
    std::shared_ptr<sinter::Pool> pool_ = std::make_shared<sinter::Pool>(sinter::Pool::open().value());
};

} // namespace

int main(int argc, char **argv) {
    uint32_t seconds = 5, thread_count = 16;
    try {
        for (Arguments arguments(argc, argv); !arguments.done();) {
            const std::string option = arguments.next();
            if (option != "--seconds" && option != "--threads") {
                throw std::invalid_argument("unknown option \"" + option + "\"");
            }
            (option == "--seconds" ? seconds : thread_count) = arguments.count(option, 100000);
        }
    } catch (const std::invalid_argument &error) {
        std::fprintf(stderr, "soak-test: %s\nusage: soak-test [--seconds 5] [--threads 16]\n", error.what());
        return 2;
    }

    // An exception on one of the threads ends the process with its message.
    Soak soak;
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
    std::vector<std::thread> threads;
    while (threads.size() < thread_count) {
        threads.emplace_back([&] { soak.work(end); });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    std::cout << soak.results << " results right, of " << soak.plans << " plans in " << soak.pools << " pools; "
              << soak.abandoned << " runs abandoned, " << soak.overtaken << " calls overtaken by a release"
              << std::endl;
    return soak.results == 0;
}
