# shellcheck shell=bash
# Other Vulkan drivers, from Debian 12's packages. They are unpacked into the cache, so the machine's own stay as they are.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

drivers=$cache/drivers
more_apt_options=()

is_debian_12() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }

# unpack_debian FOLDER PACKAGE...: with those of their dependencies that the machine lacks.
unpack_debian() {
  local folder=$1 needed
  shift
  rm -rf "$folder" && mkdir -p "$folder/archives" && cd "$folder/archives" || return
  mapfile -t needed < <(apt-get "${apt_options[@]}" install --simulate --no-install-recommends "$@" | awk '/^Inst/ {print $2}')
  apt-get "${apt_options[@]}" download -qq "$@" "${needed[@]}" || return
  for archive in *.deb; do dpkg -x "$archive" "$folder" || return; done
  rm -r "$folder/archives"
  # A manifest may name its driver by the path that it would have if it were installed.
  sed -i "s|\"/usr/|\"$folder/usr/|" "$folder"/usr/share/vulkan/icd.d/*.json
}

# use_apt_suites SUITE...: later calls of apt-get see only these, through package lists of their own.
# Any `more_apt_options` apply too.
use_apt_suites() {
  local mirror
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' | awk '$1 == "bookworm" {print $2; exit}')
  mkdir -p "$drivers/apt/lists/partial" "$drivers/apt/none"
  for suite; do printf 'deb %s %s main\ndeb-src %s %s main\n' "$mirror" "$suite" "$mirror" "$suite"; done >"$drivers/apt/sources.list"
  apt_options=(-o "Dir::Etc::SourceList=$drivers/apt/sources.list" -o "Dir::Etc::SourceParts=$drivers/apt/none"
    -o "Dir::State::Lists=$drivers/apt/lists" -o "Dir::Cache=$drivers/apt" -o APT::Sandbox::User="$(id -un)" -t "${*: -1}"
    "${more_apt_options[@]}")
  apt-get "${apt_options[@]}" update -qq
}

unpack_software_drivers() {
  use_apt_suites bookworm && unpack_debian "$1" mesa-vulkan-drivers chromium-common
}

# SwiftShader, and Debian's lavapipe, which is years older than the toolchain's.
need_software_drivers() {
  mkdir -p "$drivers"
  once "$drivers/software" "lavapipe swiftshader" unpack_software_drivers "$drivers/software"
}

# Debian packages a stand-in for AMD's kernel driver, but none for Intel's. That takes a few files of Mesa's source.
build_intel_shim() {
  local source=$1/source url
  url=$(apt-get "${apt_options[@]}" source --print-uris -qq mesa | awk -F"'" '/orig\.tar\.xz. / {print $2}')
  mkdir "$source" && cd "$source" && /usr/lib/apt/apt-helper download-file "$url" mesa.tar.xz || return
  tar xf mesa.tar.xz --strip-components=1 --wildcards '*/include' '*/src/'{c11,compiler,drm-shim,intel,util} || return
  cd src/intel/dev || return
  system_python gen_wa_helpers.py mesa_defs.json intel_wa.h intel_wa.c &&
    system_python intel_device_info_gen_h.py intel_device_info_gen.h &&
    system_python intel_device_info_serialize_gen_c.py intel_device_info_serialize_gen.c || return
  cd "$source/src" || return
  # Unused functions are dropped, and with them their need for the rest of Mesa.
  gcc -shared -fPIC -w -fvisibility=hidden -ffunction-sections -Wl,--gc-sections,--no-undefined -o "$1/libintel_noop_drm_shim.so" \
    -D_GNU_SOURCE -DHAVE_{PTHREAD,STRUCT_TIMESPEC,ENDIAN_H,LINUX_FUTEX_H,MEMFD_CREATE,SECURE_GETENV} \
    -DHAVE_{FUNC_ATTRIBUTE_VISIBILITY,FUNC_ATTRIBUTE_ALIAS,FUNC_ATTRIBUTE_PACKED} -DMESA_DEBUG=0 \
    -I. -I../include -Iintel -Iintel/dev -I"$1/usr/include"{,/libdrm} \
    intel/tools/intel_noop_drm_shim.c drm-shim/{device,drm_shim}.c c11/impl/{threads_posix,time}.c \
    intel/dev/intel_{device_info,device_info_serialize_gen,wa,debug,hwconfig}.c intel/dev/i915/intel_device_info.c \
    util/{anon_file,futex,hash_table,log,os_file,os_misc,parson,ralloc,set,simple_mtx,u_call_once,u_debug,u_process,vma}.c &&
    rm -r "$source"
}

unpack_mesa_compilers() {
  use_apt_suites bookworm bookworm-backports
  unpack_debian "$1" mesa-vulkan-drivers mesa-drm-shim libdrm2 libdrm-amdgpu1 libdrm-dev && build_intel_shim "$1"
}

# Mesa's AMD and Intel drivers, over kernel drivers that do nothing. They compile for real, and compute garbage.
need_mesa_compilers() {
  is_debian_12 || { echo "Mesa's compilers come from Debian 12's packages, so this needs Debian 12" >&2 && return 1; }
  need_debian_packages gcc python3-mako
  mkdir -p "$drivers"
  once "$drivers/mesa" "radv anv" unpack_mesa_compilers "$drivers/mesa"
}
