# conda-forge's usual sysroot, glibc 2.17, is too old.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
c_compiler: [gcc]
c_compiler_version: ["14"]
cxx_compiler: [gxx]
cxx_compiler_version: ["14"]
