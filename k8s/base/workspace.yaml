load_from:
  - grpc_server: {host: flora-code, port: 4000, location_name: flora}
