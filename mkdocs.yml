# The manual as a site. `make docs` builds it, and neither the build nor the site uses the network.
site_name: shmreplay
site_description: A lock-free shared-memory replay buffer for reinforcement learning
site_dir: build/site
use_directory_urls: false  # so that links work when the pages are opened as files

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link works both in the repository and on the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # reads the source, so it needs neither PyTorch nor Ray
            docstring_style: google
            docstring_options: {returns_named_value: false, returns_multiple_items: false}
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - index.md
      - tutorial.md
      - tutorial-queue.md
  - Guides:
      - buffer.md
      - writing.md
      - sampling.md
      - processes.md
      - channel.md
      - tuning.md
      - checkpoints.md
      - episodes.md
      - curating.md
      - tables.md
      - frames.md
      - varying.md
      - choosing.md
      - queues.md
      - offline.md
      - robots.md
      - command.md
      - docker.md
      - windows.md
  - Other libraries:
      - gymnasium.md
      - pettingzoo.md
      - pytorch.md
      - sb3.md
      - sb3-buffer.md
      - ray.md
      - typing.md
      - migrating.md
  - Examples:
      - recipes.md
      - dataset-recipes.md
      - cleanrl.md
      - demos.md
  - Help:
      - errors.md
      - glossary.md
  - Reference:
      - API:
          - api.md
          - reference/buffer.md
          - reference/table.md
          - reference/writers.md
          - reference/reading.md
          - reference/workers.md
          - reference/episodes.md
          - reference/offline.md
          - reference/integrations.md
          - reference/segments.md
          - reference/errors.md
          - reference/typing.md
      - In detail:
          - details/buffer.md
          - details/writing.md
          - details/sampling.md
          - details/processes.md
          - details/channel.md
          - details/checkpoints.md
          - details/episodes.md
          - details/curating.md
          - details/tables.md
          - details/frames.md
          - details/varying.md
          - details/choosing.md
          - details/queues.md
          - details/offline.md
          - details/gymnasium.md
          - details/pettingzoo.md
          - details/pytorch.md
          - details/sb3.md
          - details/sb3-buffer.md
          - details/ray.md
      - refusals.md
      - guarantees.md
      - formats.md
      - benchmarks.md
      - results/results.md
      - results/sb3.md
  - Developers:
      - internals.md
      - contributing.md
