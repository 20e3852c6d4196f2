"""Runs Phoenix's own command. Its gRPC port has no setting for a host, so this narrows it to 127.0.0.1."""

from grpc.aio._server import Server

_bind = Server.add_insecure_port
Server.add_insecure_port = lambda server, address: _bind(server, "127.0.0.1:" + address.rpartition(":")[2])

if __name__ == "__main__":
    from phoenix.server.main import main

    main()
