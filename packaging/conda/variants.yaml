c_stdlib: [sysroot]
c_stdlib_version: ["2.34"]
with_libfabric: [enabled]
with_pmix: [enabled]
