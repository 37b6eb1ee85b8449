- id: note-a-fix
  input: Note in the changelog that slugify no longer fails on an empty title.
  files: fixtures/library
  tags: [changelog]
  checks:
    - {type: skill, value: changelog}
    - {type: regex, file: CHANGELOG.md, value: '## Unreleased\s+- Fixed:'}

- id: license-a-file
  input: License slug.py.
  files: fixtures/library
  tags: [license-header]
  checks:
    - {type: contains, file: slug.py, value: "SPDX-License-Identifier: MIT"}
    - {type: command, argv: [python3, slug.py]}
    - {type: not_skill, value: changelog}
