# Installs or upgrades Lull on the hosts of the group `desktops`, and joins them to the pool.
#
#   ansible-playbook -i hosts desktops.yml -e package=$PWD/lull.deb -e token=$PWD/token
#
# An upgrade needs no token. A desktop that has joined before joins again only with -e rejoin=true.
- name: Add desktops to the Lull pool
  hosts: desktops
  become: true
  gather_facts: false
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ package }}"
        dest: /var/cache/apt/archives/lull.deb
        mode: "0644"

    - name: Install it, keeping any running jobs
      ansible.builtin.apt:
        deb: /var/cache/apt/archives/lull.deb

    - name: Join the pool
      ansible.builtin.command:
        cmd: lull join -
        stdin: "{{ lookup('ansible.builtin.file', token) }}"
        creates: "{{ omit if rejoin | default(false) | bool else enabled_worker }}"
      vars:
        enabled_worker: /etc/systemd/system/multi-user.target.wants/lull-worker@*.service
      when: token is defined
      no_log: true # the invitation is a secret
      register: joining
      ignore_errors: true

    - name: Say why it could not join
      ansible.builtin.fail:
        msg: "{{ joining.stderr | default(joining.msg) }}"
      when: joining is failed

    - name: Look for graphical logins
      ansible.builtin.find:
        paths: /usr/share
        patterns: [xsessions, wayland-sessions]
        file_type: directory
      register: sessions

    - name: List the packages
      ansible.builtin.package_facts:

    - name: Install the library of the owner's tray icon
      ansible.builtin.apt: # a package from a file comes without what it recommends
        name: libayatana-appindicator3-1
        update_cache: true
      when: sessions.matched > 0 and 'libayatana-appindicator3-1' not in ansible_facts.packages
