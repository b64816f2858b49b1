"""The dashboard is a Streamlit app: `views` holds its pages, `sections` their parts, and `ui` what they share."""
