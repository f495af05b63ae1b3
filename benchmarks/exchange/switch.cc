// delay_switch: joins network namespaces by links with a delay, for benchmarks/network.py.
// It stands in for netem, which many kernels lack.
//
// The namespace of each process gets a TUN device, eth0. The first is the hub, and the others are
// the hosts 10.0.0.1, 10.0.0.2 and so on. The switch prints a line when the devices exist, and runs
// until its standard input ends. It drops nothing.

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace podring::exchange {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kSubnet = 10 << 24;
// A virtio_net_hdr leads each packet. With it, up to 64 KiB of TCP cross as one packet, and no
// checksum is computed. That keeps the switch cheap for the cores that it shares.
constexpr size_t kOffloadHeaderBytes = 10;

int OpenDevice(int pid) {
  const int space = open(absl::StrCat("/proc/", pid, "/ns/net").c_str(), O_RDONLY);
  ABSL_PCHECK(setns(space, CLONE_NEWNET) == 0) << "cannot enter the network of process " << pid;
  close(space);
  const int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  ABSL_PCHECK(device >= 0) << "cannot open /dev/net/tun";
  ifreq request{};
  std::strcpy(request.ifr_name, "eth0");
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  ABSL_PCHECK(ioctl(device, TUNSETIFF, &request) == 0 &&
              ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0);
  return device;
}

class Switch {
 public:
  Switch(const std::vector<int>& pids, Clock::duration delay, double bits_per_second)
      : delay_(delay), bits_per_second_(bits_per_second) {
    for (const int pid : pids) Watch(ports_.emplace_back(Port{.device = OpenDevice(pid)}).device);
    Watch(timer_);
    Watch(STDIN_FILENO);
  }

  void Run() {
    std::array<epoll_event, 64> events{};
    while (true) {
      const int count = epoll_wait(epoll_, events.data(), events.size(), -1);
      for (int i = 0; i < count; ++i) {
        const int file = events[i].data.fd;
        if (file == STDIN_FILENO) return;
        while (file != timer_ && Receive(file)) continue;
      }
      DeliverDue();
    }
  }

 private:
  using Buffer = std::array<char, kOffloadHeaderBytes + IP_MAXPACKET>;

  struct Port {
    int device = -1;
    Clock::time_point busy_until;
  };

  struct Packet {
    int device = -1;  // That it leaves by.
    std::unique_ptr<Buffer> buffer;
    ssize_t size = 0;
  };

  void Watch(int file) const {
    epoll_event event = {.events = EPOLLIN, .data = {.fd = file}};
    ABSL_PCHECK(epoll_ctl(epoll_, EPOLL_CTL_ADD, file, &event) == 0);
  }

  Port& Route(const Buffer& buffer) {
    iphdr header{};
    std::memcpy(&header, &buffer[kOffloadHeaderBytes], sizeof(header));
    const uint32_t host = ntohl(header.daddr) - kSubnet;
    return ports_[header.version == IPVERSION && host < ports_.size() ? host : 0];
  }

  // A port sends one packet at a time, so a host that many send to is limited by its own link.
  bool Receive(int device) {
    if (spare_.empty()) spare_.push_back(std::make_unique_for_overwrite<Buffer>());
    const ssize_t size = read(device, spare_.back()->data(), sizeof(Buffer));
    if (size <= 0) return false;
    Port& port = Route(*spare_.back());
    const std::chrono::duration<double> sending(8.0 * size / bits_per_second_);
    port.busy_until = std::max(port.busy_until, Clock::now() + delay_) +
                      std::chrono::round<Clock::duration>(sending);
    in_flight_.emplace(port.busy_until, Packet{port.device, std::move(spare_.back()), size});
    spare_.pop_back();
    return true;
  }

  void DeliverDue() {
    while (!in_flight_.empty() && in_flight_.begin()->first <= Clock::now()) {
      Packet packet = std::move(in_flight_.extract(in_flight_.begin()).mapped());
      // EIO says that the device is not up yet.
      ABSL_PCHECK(write(packet.device, packet.buffer->data(), packet.size) >= 0 || errno == EIO);
      spare_.push_back(std::move(packet.buffer));
    }
    SetAlarm(in_flight_.empty() ? Clock::time_point() : in_flight_.begin()->first);
  }

  // Setting the timer also clears it. That is slow in a virtual machine, so it is not repeated.
  void SetAlarm(Clock::time_point due) {
    if (std::exchange(alarm_, due) == due) return;
    const int64_t nanoseconds = std::chrono::nanoseconds(due.time_since_epoch()).count();
    const itimerspec alarm = {.it_value = {.tv_sec = nanoseconds / std::nano::den,
                                           .tv_nsec = nanoseconds % std::nano::den}};
    timerfd_settime(timer_, TFD_TIMER_ABSTIME, &alarm, nullptr);
  }

  Clock::duration delay_;
  double bits_per_second_;
  int epoll_ = epoll_create1(0);
  int timer_ = timerfd_create(CLOCK_MONOTONIC, 0);
  Clock::time_point alarm_;  // The clock's epoch turns it off.
  std::vector<Port> ports_;
  std::multimap<Clock::time_point, Packet> in_flight_;  // By when each is due.
  std::vector<std::unique_ptr<Buffer>> spare_;
};

}  // namespace
}  // namespace podring::exchange

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation can escape.
int main(int argc, char** argv) {
  int64_t delay = 0;
  double bits_per_second = 0;
  std::vector<int> pids;
  CLI::App app("Joins network namespaces by links with a delay.");
  app.add_option("delay", delay, "One way, in ns")->required()->check(CLI::NonNegativeNumber);
  app.add_option("rate", bits_per_second, "In bit/s")->required()->check(CLI::PositiveNumber);
  app.add_option("pids", pids, "The hub's process, and then each host's")->required();
  CLI11_PARSE(app, argc, argv);

  podring::exchange::Switch network(pids, std::chrono::nanoseconds(delay), bits_per_second);
  const sched_param priority = {.sched_priority = 1};
  if (sched_setscheduler(0, SCHED_FIFO, &priority) != 0) {
    std::cerr << "the switch has no real-time priority, so busy cores will add to its delay\n";
  }
  std::cout << "ready\n" << std::flush;
  network.Run();
}
