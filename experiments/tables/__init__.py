"""The paper's tables: `jobs` lists the models, `driver` trains and measures them, and `layout` arranges them."""
