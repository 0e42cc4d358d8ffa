"""The sentences, figures and tables that the page, the terminal and Slack share."""
