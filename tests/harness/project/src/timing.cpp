#include <benchmark/benchmark.h>

#include <cstdlib>
#include <ctime>

#include "checksum.h"

static double thread_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// It reports its own clock, as a GPU benchmark does. This one stands still while other tests have the cores.
static void Checksum(benchmark::State& state) {
    for (auto _ : state) {
        double start = thread_seconds();
        benchmark::DoNotOptimize(checksum(state.range(0)));
        state.SetIterationTime(thread_seconds() - start);
    }
}
BENCHMARK(Checksum)->Arg(20000)->Arg(40000)->UseManualTime()->Iterations(10);

int main(int argc, char** argv) {
    benchmark::Initialize(&argc, argv);
    if (const char* device = std::getenv("VKFARM_DEVICE_NAME")) benchmark::AddCustomContext("device", device);
    benchmark::RunSpecifiedBenchmarks();
}
