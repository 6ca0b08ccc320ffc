# Every library is header-only or static, so that the binary is one file. The Vulkan loader is opened at run time.
find_package(Threads REQUIRED)
find_program(GLSLANG glslang REQUIRED)
find_program(FLATC flatc REQUIRED)

function(use_headers target header)
  string(MAKE_C_IDENTIFIER "${header}_DIR" folder)
  find_path(${folder} ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  if(NOT TARGET ${target})
    add_library(${target} INTERFACE)
  endif()
  target_include_directories(${target} SYSTEM INTERFACE ${${folder}})
endfunction()

function(use_archive target name)
  find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
  target_link_libraries(${target} INTERFACE ${${name}_ARCHIVE})
  set_property(GLOBAL APPEND PROPERTY runner_archives ${${name}_ARCHIVE})
endfunction()

use_headers(fmt_headers fmt/base.h)
use_headers(xxhash_headers xxhash.h)
use_headers(flatbuffers_headers flatbuffers/flatbuffers.h)
use_headers(protozero_headers protozero/pbf_reader.hpp)
use_headers(vulkan_headers vulkan/vulkan_raii.hpp)
use_headers(vulkan_headers vk_mem_alloc.h vma)

use_headers(cli_headers CLI/CLI.hpp)
use_headers(json_headers nlohmann/json.hpp)

use_headers(codecs stb_image.h stb)
use_headers(codecs jpeglib.h)
use_headers(codecs webp/decode.h)
use_headers(codecs minizip/unzip.h)
use_headers(codecs tiffio.h)
# Each comes before those that it uses. libtiff's JBIG and LERC codecs are left out: see tasks/image/tiff.cpp.
foreach(name tiff zstd lzma deflate jpeg webpdemux webp minizip z)
  use_archive(codecs ${name})
endforeach()
# libwebp 1.3 moved some of its code into a second archive.
find_library(sharpyuv_ARCHIVE libsharpyuv.a)
if(sharpyuv_ARCHIVE)
  use_archive(codecs sharpyuv)
endif()
