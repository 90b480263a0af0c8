# conda env create -f environment.yml && conda activate tf-seg
name: tf-seg
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - cxx-compiler
  - make
  - pip
  - pip:
      - -e .[pcd,e57,dask]
