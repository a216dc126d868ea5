#include "core/machine.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#ifdef __linux__
#include <sched.h>
#include <sys/sysinfo.h>
#endif

#include "core/arithmetic.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

/// The `position`-th number in a file; 0 for a missing file, and for "max".
int64_t number_in(const fs::path& file, int position = 0) {
  std::ifstream stream(file);
  int64_t number = 0;
  for (int i = 0; i <= position; ++i) stream >> number;
  return stream ? number : 0;
}

template <class T>
void lower_limit(std::optional<T>& limit, T value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

void read_group(const fs::path& group, Quota& quota) {
  const auto limit_cpus = [&](int64_t time, int64_t period) {
    if (period <= 0) return;
    lower_limit(quota.cpus, static_cast<int>(std::min<int64_t>(ceil_div(time, period), 1 << 20)));
  };
  limit_cpus(number_in(group / "cpu.max"), number_in(group / "cpu.max", 1));
  limit_cpus(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
  lower_limit(quota.memory_bytes, number_in(group / "memory.max"));
  lower_limit(quota.memory_bytes, number_in(group / "memory.limit_in_bytes"));
}

}  // namespace

Quota read_quota(const fs::path& root) {
  Quota quota;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:/path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    fs::path group = root / "sys/fs/cgroup" / controllers;
    read_group(group, quota);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      read_group(group /= part, quota);
    }
  }
  return quota;
}

int usable_cpus() {
  auto cpus = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) cpus = CPU_COUNT(&mask);
#endif
  return std::max(std::min(cpus, read_quota().cpus.value_or(cpus)), 1);
}

int64_t usable_memory_bytes() {
  int64_t bytes = int64_t{1} << 46;
#ifdef __linux__
  struct sysinfo machine {};
  if (sysinfo(&machine) == 0) {
    bytes = static_cast<int64_t>(machine.totalram + machine.totalswap) * machine.mem_unit;
  }
#endif
  return std::min(bytes, read_quota().memory_bytes.value_or(bytes));
}

}  // namespace foveal
