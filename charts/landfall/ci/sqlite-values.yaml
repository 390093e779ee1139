# The least that installs.
image: {repository: registry.example.com/landfall}
orgAllowlist: github.com/acme/*
github: {user: acme-bot}
vcsSecretName: github
