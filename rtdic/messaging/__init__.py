"""The message format, the ZeroMQ sockets that carry messages, and the connection to an MQTT broker."""
