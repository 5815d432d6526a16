tests:
  - name: what does not fit on the first disk goes on the second, by cp if rsync fails
    fire: backup
    goal: home
    input: {a: 100, b: 100}
    replies:
      sizes: "80\t./photos\n50\t./music\n"
      Disks: ""
      Copy photos with rsync: ""
      Copy music with rsync: {error: "rsync: not found"}
      Copy music with cp: ""
      On the disks: "disks/a/photos\ndisks/b/music\n"
      Check disks/a/photos: identical
      Check disks/b/music: identical
    expect:
      unattended: true
      nodes:
        Copy photos with rsync: {command: rsync -a -- home/photos disks/a/}
        Copy music with cp: {command: cp -a -- home/music disks/b/}

  - name: nothing is copied if it cannot all fit
    fire: backup
    goal: home
    input: {a: 60, b: 60}
    replies: {sizes: "80\t./photos\n"}
    expect: {error: HTN_NO_PLAN}
