# The least that production needs.
image: {repository: example.com/trains, tag: "1.0"}
app: trains:app
database: {existingSecret: shunter-secrets}
auth: {existingSecret: shunter-secrets}
