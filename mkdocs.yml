# The site of the manual. `make docs` builds it with Zensical, which reads this format.
site_name: rtdic
site_dir: build/site
use_directory_urls: false # so that the site can be read from the disk
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  font: false # no requests to other hosts
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            merge_init_into_class: true
            show_if_no_docstring: true
            inherited_members: true
            show_source: false
            filters: ["!^_"]
            heading_level: 2
nav:
  - index.md
  - Tutorial: tutorial/first-measurement.md
  - How-to:
      - how-to/tensile-test.md
      - how-to/outdoors.md
      - how-to/plc.md
      - how-to/cluster.md
      - how-to/cameras.md
      - how-to/calibrating.md
      - how-to/dashboard.md
      - how-to/one-camera.md
      - how-to/vibration.md
      - how-to/rigs.md
      - how-to/thermal.md
      - how-to/unattended.md
  - Reference:
      - reference/commands.md
      - reference/configuration.md
      - reference/python.md
      - reference/api.md
      - reference/files.md
      - reference/calibration-files.md
      - reference/exports.md
      - reference/formats.md
      - reference/stream.md
      - reference/alarms.md
      - reference/modbus.md
      - reference/opcua.md
      - reference/mqtt.md
      - reference/metrics.md
      - reference/limits.md
      - reference/glossary.md
  - Explanation:
      - explanation/method.md
      - explanation/accuracy.md
      - explanation/speed.md
      - explanation/sizing.md
  - Development:
      - architecture.md
      - development.md
