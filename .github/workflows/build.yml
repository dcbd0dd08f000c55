name: build

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: wheels (${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          # Ubuntu 22.04 has JetPack 6's glibc. Without GGML_NATIVE, x86 wheels need AVX2.
          - os: ubuntu-22.04
          - os: ubuntu-22.04-arm
            flags: -DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16
          - os: macos-15
          - os: windows-2022
    defaults:
      run:
        shell: bash
    env:
      CMAKE_ARGS: -DGGML_NATIVE=OFF -DGGML_OPENMP=OFF ${{ matrix.flags }}
      MACOSX_DEPLOYMENT_TARGET: "13.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - name: Build the wheels
        run: python -m pip wheel --no-deps --wheel-dir dist . ./patches
      - name: Install them
        run: python -m pip install dist/*.whl scikit-image
      - name: Caption a photo outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          flb-edge doctor | tee doctor.txt
          grep -E '^engine +tuned' doctor.txt
          python -c "import imageio.v3, skimage.data; imageio.v3.imwrite('photo.png', skimage.data.chelsea())"
          flb-edge caption photo.png --model smolvlm-256m | tee caption.txt
          grep -iwE 'cat|kitten' caption.txt
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

  tests:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
