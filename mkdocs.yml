site_name: ssml_jax
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: "*.py"
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py:Examples]
            filters: ["!^_"]
            members_order: source
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
nav:
  - Start: index.md
  - tutorial.md
  - concepts.md
  - Simulation and theory: [sweeps.md, losses.md, clustering.md, accelerators.md, theory.md, errata.md, experiments.md]
  - Your own data: [own-data.md, recognition.md, comparing.md, embeddings.md]
  - Reference: [api.md]
  - Details: [performance.md, limits.md, formats.md, changelog.md, contributing.md]
