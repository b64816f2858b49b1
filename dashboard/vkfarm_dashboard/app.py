"""Streamlit runs this script to draw any page."""

from functools import partial
from pathlib import Path

import streamlit as st

from vkfarm_dashboard.ui import page
from vkfarm_dashboard.views import fleet, history, overview, run, runs, vendors

STATIC = Path(__file__).with_name("static")
VIEWS = {"Overview": overview, "Runs": runs, "Run": run, "Vendors": vendors, "History": history, "Fleet": fleet}

st.set_page_config(page_icon=(STATIC / "icon.svg").read_text(encoding="utf-8"), layout="wide")
pages = [
    st.Page(partial(page.show, view.draw), title=title, url_path=title.lower(), default=view is overview)
    for title, view in VIEWS.items()
]
chosen = st.navigation(pages, position="top")
st.logo((STATIC / "logo.svg").read_text(encoding="utf-8"), size="medium")
st.html(STATIC / "style.css")
with st.container(key="script"):
    st.html(f"<script>{(STATIC / 'links.js').read_text(encoding='utf-8')}</script>", unsafe_allow_javascript=True)
chosen.run()
