# From the top of the repository: docker build -f deploy/Dockerfile -t midge .
#
# Docker's default seccomp profile blocks io_uring, and midge cannot start without it. Run it with
# a profile that also allows io_uring_setup, io_uring_enter and io_uring_register:
#
#   docker run --security-opt seccomp=midge.json -p 4222:4222 -v midge:/var/lib/midge midge
#
# docs/deployment.md says how to make that profile.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin midge

FROM debian:bookworm-slim
RUN useradd --system --uid 999 --user-group midge \
    && install -d -o midge -g midge -m 700 /var/lib/midge
# For links and resolvers whose certificates a public authority has signed.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/midge /usr/bin/midge
USER 999
WORKDIR /var/lib/midge
VOLUME /var/lib/midge
EXPOSE 4222 8222
ENTRYPOINT ["/usr/bin/midge"]
CMD ["-js", "-sd", "/var/lib/midge", "-m", "8222"]
