# Not the slim image: Triton compiles its kernels at run time.
FROM python:3.11

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir -c /source/constraints.txt '/source[train,k8s,s3,hub,hdf5,mcap,rlds,zarr]'

RUN useradd --uid 10001 --create-home flora
USER 10001
WORKDIR /home/flora
CMD ["flora", "train", "--help"]
