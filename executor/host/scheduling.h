// Where and how the kernel runs this process's threads.
#pragma once

#include <span>
#include <vector>

namespace podring {

// One of `shares` disjoint shares of `cpus`. Empty if there are too few to go round.
//
// Threads that wait for each other look to the scheduler as if they could share a core, and it may
// leave them on one while another idles. Disjoint shares rule that out, yet on a larger machine
// they leave it room to avoid other jobs, which one fixed core for each thread would not.
std::vector<int> ShareOfCpus(std::span<const int> cpus, int index, int shares);

// Confines the calling thread to `cpus`, if there are any and the system allows it.
void ConfineThread(std::span<const int> cpus);

// Does so for all threads of the process, which keeps gRPC's off the neighbours' cores.
void ConfineProcess(std::span<const int> cpus);

// Lets a running thread finish its turn when it wakes another. Otherwise the threads that carry a
// report preempt the step, and each other. Threads that start later inherit this.
void AvoidWakeUpPreemption();

}  // namespace podring
