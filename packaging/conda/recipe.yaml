# rattler-build build --recipe packaging/conda
context:
  version: 2.0.0

package:
  name: weft
  version: ${{ version }}

source:
  path: ../..

build:
  skip: not linux
  script:
    # conda-forge's Open MPI has no internal headers, so it uses the libfabric adapter.
    - >-
      meson setup build-conda $MESON_ARGS -Dauto_features=enabled -Dtests=disabled
      -Dompi_adapter=disabled -Dofi=${{ with_libfabric }} -Dlibfabric_adapter=${{ with_libfabric }}
      -Dpmix=${{ with_pmix }}
    - meson compile -C build-conda -j $CPU_COUNT
    - meson install -C build-conda

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - meson
    - ninja
    - pkg-config
  host:
    - jansson
    - libevent
    - libnl
    - libsodium >=1.0.19
    - openssl
    - rdma-core
    - if: with_libfabric == "enabled"
      then: libfabric-devel
    - if: with_pmix == "enabled"
      then: libpmix-devel
  run_exports:
    - weft >=${{ version }}

tests:
  - script:
      - WEFT_IF_INCLUDE=lo weft run -n 2 weft bench latency --sizes 8,1M --iterations 10

about:
  summary: Messages and one-sided operations between processes
  license: BSD-3-Clause
  license_file: LICENSE
