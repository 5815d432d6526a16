tests:
  - name: the review of the diff is posted on the pull request
    fire: review
    input:
      action: opened
      pull_request: {title: Add a discount, html_url: "https://github.example/shop/pull/7"}
    replies:
      diff: "+ total = total * 0.9"
      reviewer: The discount is applied twice.
      comment: "https://github.example/shop/pull/7#issuecomment-1"
    expect:
      nodes:
        reviewer: {prompt: {contains: ["# Add a discount", total * 0.9]}}
        comment:
          command: gh pr comment https://github.example/shop/pull/7 --body-file -
          prompt: The discount is applied twice.
