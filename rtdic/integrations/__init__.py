"""The plant links: Modbus, OPC UA, MQTT and Prometheus. Each publishes snapshots from its own threads."""
