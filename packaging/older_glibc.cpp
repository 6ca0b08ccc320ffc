// What the C++ runtime and our own code would otherwise take from glibc 2.35 and 2.36. With these in their place, a
// program that is built on Debian 12 starts on Ubuntu 22.04 and RHEL 9. CMakeLists.txt has the linker call them.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <span>

std::uint32_t random_word() asm("__wrap_arc4random");
double hypotenuse(double x, double y) asm("__wrap_hypot");
float hypotenuse(float x, float y) asm("__wrap_hypotf");

std::uint32_t random_word() {
  std::uint32_t word = 0;
  if (getentropy(&word, sizeof word) != 0) std::abort();
  return word;
}

double hypotenuse(double x, double y) {
  return static_cast<double>(std::hypot(static_cast<long double>(x), static_cast<long double>(y)));
}

float hypotenuse(float x, float y) {
  return static_cast<float>(hypotenuse(double{x}, double{y}));
}

#if __GLIBC_PREREQ(2, 35)
int find_object(void* address, dl_find_object* found) asm("__wrap__dl_find_object");

// The unwinder asks where an address has its table of exception frames, and reads no other field.
int find_object(void* address, dl_find_object* found) {
  struct Search {
    ElfW(Addr) address;
    ElfW(Addr) table = 0;
  } search{reinterpret_cast<ElfW(Addr)>(address)};
  const auto visit = [](dl_phdr_info* object, std::size_t, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    bool holds_it = false;
    wanted.table = 0;
    for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const ElfW(Addr) start = object->dlpi_addr + segment.p_vaddr;
      holds_it |= segment.p_type == PT_LOAD && wanted.address - start < segment.p_memsz;
      if (segment.p_type == PT_GNU_EH_FRAME) wanted.table = start;
    }
    return holds_it ? 1 : 0;
  };
  if (dl_iterate_phdr(visit, &search) == 0) return -1;
  *found = {};
  found->dlfo_eh_frame = reinterpret_cast<void*>(search.table);  // NOLINT(performance-no-int-to-ptr)
  return 0;
}
#endif
