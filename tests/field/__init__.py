"""The field lab: a Debian host and guests as their packages set them up."""
