# Appended to cassandra.yaml under SERVERS_SECURE=1.
authenticator: PasswordAuthenticator
client_encryption_options:
  enabled: true
  optional: false
  store_type: PKCS12
  keystore: "@TLS@/server.p12"
  keystore_password: throw-away
