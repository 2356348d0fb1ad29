# The coordinator. From the top of the checkout: docker build --file deploy/Dockerfile --tag tutti .

FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    cargo install --locked --path tc-server --root /out \
    && install -d -m 700 /out/data

# It has libc and the authorities that an https:// webhook needs, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/bin/tutti /usr/local/bin/tutti
COPY --from=build --chown=65532:65532 /out/data /var/lib/tutti
# Beyond loopback the coordinator starts only with credentials to check: see docs/install.md.
ENV TUTTI_LISTEN=0.0.0.0:7091 TUTTI_DATA_DIR=/var/lib/tutti
USER 65532:65532
VOLUME /var/lib/tutti
EXPOSE 7091
ENTRYPOINT ["/usr/local/bin/tutti"]
CMD ["serve"]
