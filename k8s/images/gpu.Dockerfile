FROM vllm/vllm-openai:v0.35.0

# A venv of its own leaves vLLM's pins alone. Flora finds `vllm` on the PATH.
RUN --mount=type=bind,target=/source,rw \
    python3 -m venv /opt/flora && /opt/flora/bin/pip install --no-cache-dir \
    -c /source/constraints.txt '/source[k8s,s3,hub,hdf5,mcap,rlds,zarr]'
ENV PATH=/opt/flora/bin:$PATH

RUN useradd --uid 10001 --create-home flora
USER 10001
WORKDIR /home/flora
ENTRYPOINT []
CMD ["flora", "--help"]
