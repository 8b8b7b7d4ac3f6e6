# The versions of uv.lock, for conda users: run `conda env create -f environment.yml` in the checkout.
# pip supplies what conda-forge lacks at that version, and pgmpy, whose conda build pulls in PyTorch.
# Python is 3.14, as in .python-version: the tests and notebooks need pgmpy, which has no release for 3.15.
name: hbnlib
channels:
  - conda-forge
dependencies:
  - python=3.14
  - ipykernel=7.4.0
  - joblib=1.6.0
  - lazy-loader=0.6
  - matplotlib-base=3.11.2
  - nbformat=5.11.1
  - nbval=0.11.0
  - networkx=3.7
  - numpy=2.5.5
  - openpyxl=3.1.5
  - papermill=2.7.0
  - psutil=7.2.2
  - scipy=1.18.1
  - pip
  - pip:
      - cloudpickle==3.1.3
      - dask[distributed]==2026.11.0
      - furo==2025.12.19
      - import-linter==2.18
      - ipython==9.19.1
      - jupyter-client==8.10.0
      - jupyterlab==4.7.1
      - llvmlite==0.50.0
      - mypy==2.5.0
      - myst-nb==1.4.0
      - nbclient==0.11.0
      - nbconvert==7.18.0
      - numba==0.68.1
      - numpydoc==1.11.0
      - pandas==3.1.2
      - pgmpy==1.1.2
      - platformdirs==4.16.0
      - pyagrum==3.3.1
      - pyarrow==27.0.0
      - pygraphviz==2.0.4
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - python-calamine==0.12.0
      - ruff==0.17.9
      - scikit-learn==1.10.0
      - sphinx==9.2.0
      - statsmodels==0.15.0
      - tqdm==4.70.2
      - --editable .
