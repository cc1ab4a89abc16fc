name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Windows'
        uses: ilammy/setup-nasm@v1
      - uses: pypa/cibuildwheel@v3.2.1
        env:
          # One wheel on the stable ABI serves every later Python, except the free-threaded ones.
          CIBW_BUILD: cp311-* cp314t-*
          CIBW_ARCHS: auto64
          # libjpeg-turbo is built as a static library, so each wheel carries it.
          CIBW_BEFORE_ALL: bash .ci/libjpeg-turbo build/libjpeg-turbo
          CIBW_ENVIRONMENT: FEEDMILL_LIBJPEG=build/libjpeg-turbo MACOSX_DEPLOYMENT_TARGET=11.0
          # The extensions are optional, so a wheel without them would otherwise pass.
          CIBW_TEST_COMMAND: >-
            python {project}/.ci/photo_recipe.py photos native libjpeg-turbo && feedmill demo
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
