"""Preparation of the reference side of a match: noise, templates, stencils and Hessians."""
