FROM python:3.11-slim

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir -c /source/constraints.txt '/source[k8s,s3,hub,hdf5,mcap,rlds,zarr]'

RUN useradd --uid 10001 --create-home flora
USER 10001
WORKDIR /home/flora
CMD ["flora", "--help"]
