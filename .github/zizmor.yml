rules:
  unpinned-uses:
    config:
      # GitHub's own actions go by version tag, and the recipes follow a branch of this one.
      # Any other action needs a commit hash.
      policies:
        "actions/*": ref-pin
        OWNER/evalgate: ref-pin
